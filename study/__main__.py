from study.cli.commands import main

main()
