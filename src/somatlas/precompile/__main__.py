import argparse
import sys

from somatlas import precompile
from somatlas._core.simd.cache import PRECOMPILED_FOLDER
from somatlas._core.simd.processors import AVX2, find_family, this_processor

parser = argparse.ArgumentParser("python -m somatlas.precompile", description=precompile.__doc__)
parser.add_argument("--portable", action="store_true", help="on a processor with AVX-512, compile for AVX2 as well")
families = {find_family(this_processor())}
if parser.parse_args().portable and this_processor().has(AVX2.features):
    families.add(AVX2)
try:
    print(f"Compiled {precompile.precompile(families)} kernels into {PRECOMPILED_FOLDER}")
except OSError as error:
    sys.exit(f"Could not write to {PRECOMPILED_FOLDER}: {error.strerror}.")
