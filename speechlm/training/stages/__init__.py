"""The stages of `speechlm train`. Each fills one folder, and may be stopped and run again."""
