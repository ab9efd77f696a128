"""COCO's 80 object classes with words that name them, for CHAIR and for detectors trained on those classes."""

from functools import lru_cache

from .english import ENGLISH
from .terms import Mention, TermList

# Longer forms are listed where their parts would mislead: a baby elephant is no person, a toilet seat no chair.
_NAMES = """
person, man, woman, boy, girl, child, kid, baby, adult, guy, lady, gentleman, male, female, teenager, student,
 mother, father, sister, bride, groom, player, pitcher, skier, snowboarder, skateboarder, skater, rider, biker,
 bicyclist, cowboy, driver, passenger, traveler, worker, chef, baker, doctor, patient, soldier, officer, policeman,
 cop, shopper, hunter
bicycle, bike, unicycle, tricycle
car, automobile, taxi, cab, van, minivan, suv, jeep, sedan, limo
motorcycle, motorbike, motor bike, motor cycle, moped, scooter
airplane, plane, aeroplane, air plane, aircraft, airliner, jet, jetliner, biplane, seaplane, passenger jet,
 passenger plane, passenger airplane
bus, minibus, trolley, passenger bus
train, locomotive, caboose, passenger train
truck, pickup, lorry, firetruck
boat, ship, sailboat, speedboat, motorboat, rowboat, tugboat, yacht, canoe, kayak, ferry, barge, passenger boat
traffic light, traffic signal, stop light, stoplight, street light, streetlight
fire hydrant, hydrant
stop sign
parking meter
bench, pew
bird, duck, goose, swan, gull, seagull, pigeon, parrot, parakeet, owl, crow, sparrow, finch, heron, pelican,
 flamingo, ostrich, peacock, rooster, turkey, hummingbird, baby bird
cat, kitten, tabby, feline, baby cat
dog, puppy, pup, doggy, poodle, terrier, bulldog, pug, beagle, collie, retriever, labrador, chihuahua, husky, hound
horse, pony, foal, colt, stallion, mare, racehorse, baby horse, adult horse
sheep, lamb, ram, ewe, goat, baby sheep, adult sheep, baby lamb, baby goat
cow, cattle, bull, calf, ox, buffalo, bison, baby cow, adult cow, baby calf
elephant, baby elephant, adult elephant
bear, panda, baby bear, adult bear
zebra, baby zebra, adult zebra
giraffe, baby giraffe, adult giraffe
backpack, rucksack, knapsack
umbrella
handbag, purse, wallet, briefcase
tie, necktie, bow tie
suitcase, luggage, suit case
frisbee
skis, ski
snowboard
sports ball, ball
kite
baseball bat
baseball glove
skateboard
surfboard, longboard, wakeboard
tennis racket, racket
bottle
wine glass
cup
fork
knife
spoon
bowl, container
banana
apple
sandwich, burger, hamburger, cheeseburger, sub
orange
broccoli
carrot
hot dog
pizza
donut, doughnut, bagel
cake, cupcake, cheesecake, pancake
chair, seat, stool
couch, sofa, loveseat, futon, recliner
potted plant, houseplant
bed
dining table, table, desk
toilet, urinal, commode, toilet seat
tv, television, monitor
laptop, computer, notebook, laptop computer
mouse
remote
keyboard
cell phone, phone, cellphone, smartphone, telephone, mobile phone, iphone
microwave
oven, stove, stovetop
toaster
sink
refrigerator, fridge, freezer
book
clock
vase
scissors
teddy bear, teddybear
hair drier, hair dryer, hairdryer
toothbrush
""".replace("\n ", " ").splitlines()

OBJECTS = ENGLISH.term_list(_NAMES)
OBJECT_NAMES = ENGLISH.term_list(name for line in _NAMES for name in line.split(","))  # each word as its own term
_QUALIFIERS = ("baby", "adult", "passenger")  # before another object, these name no person


def objects_in(text: str, objects: TermList) -> list[Mention]:
    """Return the mentions of objects in a text, as CHAIR counts them."""
    found = objects.mentions(text)
    starts = {mention.start for mention in found}
    return [
        word for word in found if text[word.start : word.end].lower() not in _QUALIFIERS or word.end + 1 not in starts
    ]


@lru_cache(maxsize=8192)
def object_of(noun: str) -> str | None:
    """Return the COCO class that a noun names, or None."""
    return OBJECTS.lookup(noun)


def kind_of(noun: str) -> str:
    """Return "person", "object" for any other COCO class, or else "noun"."""
    return {"person": "person", None: "noun"}.get(object_of(noun), "object")
