from scalegcl.cli import program

program()
