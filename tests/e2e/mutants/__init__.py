"""The rules whose removal a simulator must notice.

Each has its file, the code that keeps it, what is put in its place, and the promise that breaks.
"""
