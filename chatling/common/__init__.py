"""What every other package uses: errors, options, messages, text normalization, progress and atomic writes."""
