"""Text for people: escaping, times, titles and HTML pages."""
