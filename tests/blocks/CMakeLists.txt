anydma_add_test(block_tables SOURCES test_tables.c cache.c ../peers/pair.c THREADED)
anydma_add_test(block_refusals SOURCES test_refusals.c cache.c)
anydma_add_test(block_failures SOURCES test_failures.c cache.c THREADED)
anydma_add_test(block_files SOURCES test_files.c INTERNAL THREADED WRAP close fsync fdatasync mkdir)
anydma_add_test(block_priorities SOURCES test_priorities.c INTERNAL THREADED)
anydma_add_test(block_peer_priorities INTERNAL THREADED
                SOURCES test_peer_priorities.c ../peers/pair.c ../peers/raw.c ../peers/relay.c)
anydma_add_test(block_memory SOURCES test_memory.c cache.c INTERNAL WRAP malloc calloc)
