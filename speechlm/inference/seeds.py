import secrets

from speechlm.inference.options import Options


def drawn_seed(options: Options) -> int:
    return int(secrets.randbits(31) if options.seed is None and options.temperature else options.seed or 0)
