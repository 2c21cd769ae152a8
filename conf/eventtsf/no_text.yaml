# The model knows when events happen, but not their texts.
variant: no_text
model: {events: times}
