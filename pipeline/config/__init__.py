"""The params: their schema, their files and their presets."""
