from scalegcl.cli import main

main()
