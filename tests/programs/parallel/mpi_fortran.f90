! Rank 0 broadcasts through `use mpi`, while rank 1 receives through `use mpi_f08`.
subroutine share_grid()
    use mpi
    integer, save :: grid(1000000)
    integer :: error
    call MPI_Bcast(grid, size(grid), MPI_INTEGER, 0, MPI_COMM_WORLD, error)
    print *, error
end subroutine

subroutine await_grid()
    use mpi_f08
    integer :: cells
    call MPI_Recv(cells, 1, MPI_INTEGER, 0, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    print *, cells
end subroutine

program solver
    use mpi_f08
    integer :: rank
    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Barrier(MPI_COMM_WORLD)
    print '(a, i0, 1x, i0)', 'ready ', rank, getpid()
    flush (6)
    if (rank == 0) call share_grid()
    if (rank == 1) call await_grid()
    call MPI_Finalize()
end program
