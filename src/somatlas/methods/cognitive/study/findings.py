from somatlas.methods.cognitive.study.results import CAUTION  # noqa: F401
