from migwright.cli.main import main

main()
