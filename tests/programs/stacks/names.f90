! Blocks under a module's procedure, an external one and the main program.
module grid
contains
  subroutine exchange_halo()
    print '(a)', 'ready'
    flush (6)
    do
      call sleep(1000)
    end do
  end subroutine
end module

subroutine time_step()
  use grid
  call exchange_halo()
end subroutine

program weather
  call time_step()
end program
