"""The former name of `threads.map_in_threads`."""

from somatlas._core.simd.threads import map_in_threads

each_of = map_in_threads
