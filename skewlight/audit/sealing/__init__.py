"""Making the audit log tamper-evident: sealing it, proving its members, and verifying it.

The modules of this package share these terms:

- A member is a record or an entry. One integer names it: a record's number, or the negative of
  an entry's number.
- A leaf is a member's canonical bytes (`leaves`).
- A batch is a run of members whose leaves form one Merkle tree (`merkle`).
- A checkpoint is the signed root of a batch, linked to the checkpoint before it (`checkpoints`).
- The outside checkpoint is a copy of the latest checkpoint in a file (`keys`). It shows whether
  the end of the log was cut off.

To see how the log is written, start at `sealer`. To see how it is checked, start at `verification`.
"""
