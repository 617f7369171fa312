from distqcd.cli.main import main

main()
