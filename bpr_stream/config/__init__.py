"""What the settings are made of: the rules of a list, the presets, the placeholder ids, and the keys."""
