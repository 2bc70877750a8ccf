"""TEMP"""

from somatlas.estimators.checks import refuse_large, thread_count

__all__ = ["refuse_large", "thread_count"]
