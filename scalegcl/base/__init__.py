"""What every other package may use: errors, settings, progress and sizes."""
