"""Reading caption files, photo folders and boxes, and writing results."""
