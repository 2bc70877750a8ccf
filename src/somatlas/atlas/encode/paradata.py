"""The columns that a survey tool adds to the answers. A map of them would show when and where people responded."""

from collections.abc import Sequence

from somatlas.io.words import name_key

# For each tool: the column that marks its exports, and the others.
_TOOLS = {
    "Qualtrics": "ResponseId StartDate EndDate RecordedDate Status IPAddress Progress Duration(inseconds) Finished"
    " LocationLatitude LocationLongitude DistributionChannel UserLanguage ExternalReference Q_RecaptchaScore"
    " RecipientLastName RecipientFirstName RecipientEmail",
    "SurveyMonkey": "RespondentID CollectorID StartDate EndDate IPAddress EmailAddress FirstName LastName",
    "LimeSurvey": "submitdate lastpage startlanguage seed startdate datestamp ipaddr refurl token",
    "Microsoft Forms": "Completiontime Starttime Lastmodifiedtime ID Email Name",
    "KoboToolbox": "_submission_time start end today deviceid _uuid _validation_status _submitted_by __version__",
    "Typeform": "NetworkID StartDate(UTC) StageDate(UTC) SubmitDate(UTC) ResponseType",
}
_FEWEST_OTHERS = {"Qualtrics": 5, "SurveyMonkey": 4, "Microsoft Forms": 4}
_MOST_AT_AN_END = 25  # they stand in front of the answers, or behind them


def find_paradata(names: Sequence[str]) -> set[str]:
    """Return those of a table's columns that a survey tool wrote, if enough of them show the tool."""
    by_key = {name_key(name).replace(" ", ""): name for name in (*names[-_MOST_AT_AN_END:], *names[:_MOST_AT_AN_END])}
    for tool, columns in _TOOLS.items():
        mark, *others = map(name_key, columns.split())
        if mark in by_key and len(found := by_key.keys() & others) >= _FEWEST_OTHERS.get(tool, 2):
            return {by_key[key] for key in (mark, *found)}
    return set()
