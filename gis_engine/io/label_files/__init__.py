"""Labels that other tools wrote, read as prompts."""
