"""What a noun's ending says of its number. scripts/train_parser.py writes this file.

The longest ending that fits decides, and "^" is the beginning of the word.
"""

# So many letters are cut, and those after the figure are added.
PLURAL_EDITS = """
:0s ^as:0s ^cactus:2i ^cheetah:0s ^child:0ren ^cry:0ing ^domino:0es ^dwarf:0s ^engulf:0s ^foot:3eet ^fungus:2i ^go:0es
^goose:4eese ^hoof:1ves ^human:0s ^loaf:1ves ^los:0s ^mango:0es ^mouse:4ice ^person:4ople ^real:0es ^rom:0a ^stomach:0s
^tooth:4eeth ^us:0s arf:1ves ato:0es ay:0s ero:0es ey:0s gh:0s h:0es ife:2ves is:2es lf:1ves man:2en oy:0s ph:0s s:0es
th:0s uy:0s x:0es y:1ies
"""
# 1 for a plural.
IS_PLURAL = """
:0 ^canvas:0 ^cattle:1 ^children:1 ^doors:1 ^feet:1 ^gas:0 ^geese:1 ^lens:0 ^mans:0 ^men:1 ^news:0 ^people:1 ^persons:0
^rhinoceros:0 ^series:0 ^skis:1 ^someones:0 ^teeth:1 ^tennis:0 ^women:1 ceps:0 doors:0 emen:1 gi:1 is:0 nis:1 rmen:1 s:1
smen:1 ss:0 us:0
"""
