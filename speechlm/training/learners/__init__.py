"""Each part that is trained by gradient, as a module whose `forward(batch)` gives its losses."""
