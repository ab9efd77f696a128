"""Reading captions: their sentences, the grammar of those, what they claim, and how a claim is taken out."""
