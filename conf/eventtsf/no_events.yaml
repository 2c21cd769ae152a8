# The same model, told nothing of events.
variant: no_events
model: {events: none}
