"""How things reach and leave the disk: whole-or-nothing files, the build cache, the hub, and weight formats."""
