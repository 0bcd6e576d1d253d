"""What every package stands on: errors, typed settings, plug-ins and the terminal."""
