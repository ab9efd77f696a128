# IFCap: retrieved captions are fused, and the entities that 5 of 9 name are the prompt.
base: baselines/nes
entity_source: votes
suppression: none
