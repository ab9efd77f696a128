"""A second look at the photo, by any transformers detection or zero-shot detection model."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from PIL import Image

from .english import ENGLISH
from .errors import loading
from .hardware import choose_dtype
from .hub import Hub, auto_options, split_revision
from .objects import OBJECTS
from .terms import TermList

# Scores at which an object is found, and below which it is denied. Zero-shot detectors score far lower.
CLOSED_THRESHOLDS, OPEN_THRESHOLDS = (0.9, 0.7), (0.2, 0.05)


@dataclass
class Finding:
    """A detector's best score for one noun, and its boxes."""

    score: float = 0.0
    boxes: list[list[float]] = field(default_factory=list)  # [x1, y1, x2, y2] in the upright photo at full size


class Detector:
    """A detection model, with the scores at which an object is found and denied."""

    def __init__(
        self,
        name: str,
        device: torch.device,
        precision: str = "auto",
        size: int = 400,
        thresholds: tuple[float | None, float | None] = (None, None),
        hub: Hub | None = None,
    ) -> None:
        repository, hub = split_revision(name, hub or {})
        with loading(f"the detector {name}"):
            config = transformers.AutoConfig.from_pretrained(repository, **hub)
            self.is_open = type(config) in transformers.MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING
            kind = "AutoModelForZeroShotObjectDetection" if self.is_open else "AutoModelForObjectDetection"
            self.model = getattr(transformers, kind).from_pretrained(repository, **auto_options(hub)).to(device)
            processor = transformers.AutoProcessor if self.is_open else transformers.AutoImageProcessor
            self.processor = processor.from_pretrained(repository, **hub)
        self.dtype = choose_dtype(device, precision)
        defaults = OPEN_THRESHOLDS if self.is_open else CLOSED_THRESHOLDS
        self.found, self.denied = (
            given if given is not None else usual for given, usual in zip(thresholds, defaults, strict=True)
        )
        self.labels: dict[int, str] = {}
        if not self.is_open:
            names = {row: name.lower() for row, name in config.id2label.items() if name != "N/A"}
            self.labels = {row: OBJECTS.lookup(name) or name for row, name in names.items()}
            if self.processor.size.get("shortest_edge") and self.processor.size.get("longest_edge"):
                self.processor.size = type(self.processor.size)(shortest_edge=size, longest_edge=size * 5 // 3)
        other_labels = ENGLISH.term_list(label for label in self.labels.values() if label not in OBJECTS.forms)
        # All of OBJECTS is kept in view, so that a hot dog is no dog even to a detector that knows only dogs.
        self.vocabulary = OBJECTS | other_labels

    def _run(self, photo: Image.Image, **text: Any) -> transformers.utils.ModelOutput:
        inputs = self.processor(images=photo, return_tensors="pt", **text).to(self.model.device)
        with torch.no_grad(), torch.autocast(self.model.device.type, self.dtype, self.dtype != torch.float32):
            outputs = self.model(**inputs)
        outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
        return outputs

    def _finding(self, photo: Image.Image, scores: torch.Tensor, boxes: torch.Tensor) -> Finding:
        corners = boxes.cpu().clamp(min=0).minimum(torch.tensor(photo.size * 2)) * photo.info.get("reduced_by", 1)
        sure = corners[scores.cpu() >= self.denied].tolist()
        return Finding(max(scores.tolist(), default=0.0), [[round(value, 1) for value in box] for box in sure])

    def find(self, photo: Image.Image, nouns: Iterable[str] = ()) -> dict[str, Finding]:
        """Return a finding for every label of a closed vocabulary, or for each of `nouns` if it is open."""
        limits = {"threshold": self.denied / 2, "target_sizes": [photo.size[::-1]]}
        if not self.is_open:
            (result,) = self.processor.post_process_object_detection(self._run(photo), **limits)
            labels = [self.labels.get(row) for row in result["labels"].tolist()]
            rows = {
                label: [row for row, found_label in enumerate(labels) if found_label == label]
                for label in self.labels.values()
            }
            return {
                label: self._finding(photo, result["scores"][value], result["boxes"][value])
                for label, value in rows.items()
            }
        nouns, findings = list(nouns), {}
        # OWL scores all nouns in one pass. They are read one by one, or "man" would take the box of "person".
        one_pass = nouns and self.model.config.model_type.startswith("owl")
        shared = self._run(photo, text=[nouns], truncation=True) if one_pass else None
        for column, noun in enumerate(nouns):
            outputs = self._run(photo, text=[[noun]]) if shared is None else copy.copy(shared)
            if shared is not None:
                outputs.logits = shared.logits[..., column : column + 1]
            (result,) = self.processor.post_process_grounded_object_detection(outputs, text_labels=[[noun]], **limits)
            findings[noun] = self._finding(photo, result["scores"], result["boxes"])
        return findings


class Verdicts:
    """What a detector says of one photo. A zero-shot detector is asked about each noun when it first comes up."""

    def __init__(self, detector: Detector, photo: Image.Image, terms: TermList, required: Iterable[str] = ()) -> None:
        self.detector, self.photo = detector, photo
        self.terms = terms if detector.is_open else detector.vocabulary
        self.spared = {term for word in required for term in self.terms.find(word)}  # the user outranks the detector
        self.findings = detector.find(photo)

    def ask(self, texts: Iterable[str]) -> None:
        """Have a zero-shot detector look for the nouns of these texts."""
        if self.detector.is_open:
            nouns = dict.fromkeys(noun for text in texts for noun in self.terms.find(text))
            self.findings |= self.detector.find(self.photo, [noun for noun in nouns if noun not in self.findings])

    def on(self, text: str) -> dict[str, Finding]:
        """Return the findings for the words of a text that the detector can judge."""
        mentions = [mention for mention in self.terms.mentions(text) if mention.term in self.findings]
        return {text[start:end]: self.findings[term] for term, start, end in mentions}

    def report(self, text: str) -> list[dict[str, Any]]:
        """Return those findings as the rows of `verified`."""
        return [
            {"noun": noun, "score": round(finding.score, 3), "boxes": finding.boxes}
            for noun, finding in self.on(text).items()
        ]

    def denies(self, text: str) -> bool:
        """Return whether a text names something that the detector denies."""
        judged = (self.findings.keys() - self.spared) & set(self.terms.find(text))
        return any(self.findings[name].score < self.detector.denied for name in judged)

    def found(self) -> list[str]:
        """Return the objects found, largest first."""
        areas = {
            name: sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in finding.boxes)
            for name, finding in self.findings.items()
            if finding.score >= self.detector.found
        }
        return sorted(areas, key=lambda name: -areas[name])

    def denied_forms(self, unasked_too: bool = False) -> frozenset[str]:
        """Return every word for the denied objects, and with `unasked_too` for those never looked for."""
        passed = {name for name, finding in self.findings.items() if finding.score >= self.detector.denied}
        names = (
            (self.terms.forms if unasked_too and self.detector.is_open else self.findings).keys() - passed - self.spared
        )
        return frozenset(form for name in names for form in self.terms.forms.get(name, [name]))
