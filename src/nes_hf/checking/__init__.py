"""Judging captions by the evidence in their photos, whoever wrote them."""
