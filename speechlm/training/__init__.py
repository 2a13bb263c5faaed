"""From manifests to a scored model folder, in stages that share one training loop."""
