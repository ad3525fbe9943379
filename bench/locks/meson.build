executable('lock-cost', 'lock_cost.c', dependencies: threads)
