"""The scripts that Systems Manager runs on users' hosts: `check`, `save`, `restore` and `agent`.

They are Python 3.7, and import only the standard library and each other. The stack joins each with the modules that
it imports into one text, so no two modules may define the same name, and none may hold two opening braces in a row.
"""
