from somatlas.methods.contradiction.forecast.report import describe_next_value as next_line  # noqa: F401
from somatlas.methods.contradiction.forecast.report import describe_setting as setting_line  # noqa: F401
from somatlas.methods.contradiction.forecast.report import tabulate_errors as error_table  # noqa: F401
