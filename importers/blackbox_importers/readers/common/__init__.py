"""What several formats have in common, because they hold the objects of the same libraries."""
