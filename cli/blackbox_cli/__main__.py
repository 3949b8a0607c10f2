from blackbox_cli.main import main

main()
