from benchmarks import lager

lager.main()
