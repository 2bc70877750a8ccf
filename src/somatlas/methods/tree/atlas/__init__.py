"""`somatlas tree`: a table as a Neural N-Tree, with a page on which to read and edit it."""
