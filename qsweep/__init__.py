"""DQN experiments that repeat exactly."""
