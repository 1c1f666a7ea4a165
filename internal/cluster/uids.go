package cluster

// NoteUID remembers the highest uid that an account has had.
func (c *Cluster) NoteUID(uid int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if next := c.meta; uid > next.LastUID {
		next.LastUID = uid
		return c.commit(change{meta: &next})
	}
	return nil
}

// LastUID returns the highest uid that an account has had.
func (c *Cluster) LastUID() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.meta.LastUID
}
