"""What a reader sees in PDF, Word, PowerPoint, HTML and e-mail files.

Worker processes import these modules, so they import nothing slow, and each format's library only when it is needed.
"""
