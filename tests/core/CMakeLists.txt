anydma_add_test(files SOURCES test_files.c THREADED)
