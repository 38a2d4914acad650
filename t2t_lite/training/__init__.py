"""The trainer: the update, the loop, optimizers, schedules, devices, reports and tuning."""
