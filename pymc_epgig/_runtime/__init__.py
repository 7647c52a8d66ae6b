"""What every layer needs from the process: compiling, memory, threads and progress."""
