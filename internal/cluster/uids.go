package cluster

// NoteUID remembers the highest uid that an account has had, and returns it.
func (c *Cluster) NoteUID(uid int) (highest int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if next := c.meta; uid > next.LastUID {
		next.LastUID = uid
		err = c.commit(change{meta: &next})
	}
	return max(uid, c.meta.LastUID), err
}
