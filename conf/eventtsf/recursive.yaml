# One head that reads each path's own samples, in place of the ensemble that reads only what the origin knows.
variant: recursive
model: {recursive: true, members: 1}
