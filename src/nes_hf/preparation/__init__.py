"""What is fitted or drawn before training: encoders, term lists, datastores and synthetic images."""
