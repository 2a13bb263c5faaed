from speechlm.cli import main

main()
