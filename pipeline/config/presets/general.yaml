# The defaults: one recipe for any task. Choose the task with env.id.
