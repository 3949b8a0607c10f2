"""The viewer: a JSON API, and one page that shows it, served or as a file."""
