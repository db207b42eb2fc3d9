"""Training one model in several processes, whatever carries their messages."""
