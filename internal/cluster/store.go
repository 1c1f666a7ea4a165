package cluster

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	storeFormat = 1
	keptEvents  = 100_000
)

// Every value is JSON. Events are keyed by sequence number, homes by uid, strangers by MAC, the others by name.
const (
	metaBucket     = "meta"
	nodeBucket     = "nodes"
	imageBucket    = "images"
	eventBucket    = "events"
	homeBucket     = "homes"
	strangerBucket = "strangers"
)

type meta struct {
	Format  int       `json:"format"`
	Cluster uuid.UUID `json:"cluster"`
	// Orders are numbered across the cluster, so a node that is removed and
	// added again is never given a number that it has acted on.
	LastOrder int `json:"last_order"`
	// Retired holds the MACs of removed nodes by address. Such a machine may
	// still be running there.
	Retired map[netip.Addr]string `json:"retired,omitempty"`
	// LastUID is the highest that an account has had.
	LastUID int `json:"last_uid,omitempty"`
}

type store struct{ db *bbolt.DB }

// change is written whole or not at all.
type change struct {
	meta    *meta
	nodes   []Node
	removed []string // names of nodes
	images  []Image
	events  []Event
	homes   []home

	removedImages []string
	strangers     map[string]*Stranger // nil for one that is forgotten
}

func openStore(path string) (store, meta, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return store{}, meta{}, fmt.Errorf("%s is in use: the daemon is already running", path)
	} else if err != nil {
		return store{}, meta{}, fmt.Errorf("opening %s: %w", path, err)
	}
	m := meta{Format: storeFormat, Cluster: uuid.New()}
	if err := db.Update(func(tx *bbolt.Tx) error { return prepare(tx, &m) }); err != nil {
		return store{}, meta{}, errors.Join(fmt.Errorf("opening %s: %w", path, err), db.Close())
	}
	return store{db}, m, nil
}

// prepare reads m from a store that has been used, and adds whatever the store lacks.
func prepare(tx *bbolt.Tx, m *meta) error {
	if bucket := tx.Bucket([]byte(metaBucket)); bucket != nil {
		if err := json.Unmarshal(bucket.Get([]byte(metaBucket)), m); err != nil {
			return err
		}
		if m.Format != storeFormat {
			return fmt.Errorf("it has format %d, which needs a newer bastionctl", m.Format)
		}
	}
	for _, name := range []string{metaBucket, nodeBucket, imageBucket, eventBucket, homeBucket, strangerBucket} {
		if _, err := tx.CreateBucketIfNotExists([]byte(name)); err != nil {
			return err
		}
	}
	return put(tx, metaBucket, []byte(metaBucket), m)
}

func put(tx *bbolt.Tx, bucket string, key []byte, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return tx.Bucket([]byte(bucket)).Put(key, data)
}

func (s store) write(c change) error {
	err := s.db.Update(func(tx *bbolt.Tx) (err error) {
		if c.meta != nil {
			err = put(tx, metaBucket, []byte(metaBucket), c.meta)
		}
		for _, n := range c.nodes {
			err = errors.Join(err, put(tx, nodeBucket, []byte(n.Name), n))
		}
		for _, name := range c.removed {
			err = errors.Join(err, tx.Bucket([]byte(nodeBucket)).Delete([]byte(name)))
		}
		for _, image := range c.images {
			err = errors.Join(err, put(tx, imageBucket, []byte(image.Name), image))
		}
		for _, name := range c.removedImages {
			err = errors.Join(err, tx.Bucket([]byte(imageBucket)).Delete([]byte(name)))
		}
		for _, h := range c.homes {
			err = errors.Join(err, put(tx, homeBucket, []byte(strconv.Itoa(h.UID)), h))
		}
		for mac, s := range c.strangers {
			if s == nil {
				err = errors.Join(err, tx.Bucket([]byte(strangerBucket)).Delete([]byte(mac)))
			} else {
				err = errors.Join(err, put(tx, strangerBucket, []byte(mac), s))
			}
		}
		for _, event := range c.events {
			err = errors.Join(err, appendEvent(tx, event))
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("saving the cluster's state: %w", err)
	}
	return nil
}

func appendEvent(tx *bbolt.Tx, event Event) error {
	bucket := tx.Bucket([]byte(eventBucket))
	number, err := bucket.NextSequence()
	if err == nil && number > keptEvents {
		err = bucket.Delete(binary.BigEndian.AppendUint64(nil, number-keptEvents))
	}
	return errors.Join(err, put(tx, eventBucket, binary.BigEndian.AppendUint64(nil, number), event))
}

func all[T any](s store, bucket string) ([]T, error) {
	return last(s, bucket, -1, func(T) bool { return true })
}

// last returns the last wanted records of a bucket in order, or all of them if limit is negative.
func last[T any](s store, bucket string, limit int, wanted func(T) bool) (records []T, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		cursor := tx.Bucket([]byte(bucket)).Cursor()
		for key, data := cursor.Last(); key != nil && len(records) != limit; key, data = cursor.Prev() {
			var record T
			if err := json.Unmarshal(data, &record); err != nil {
				return fmt.Errorf("reading %q of the stored %s: %w", key, bucket, err)
			}
			if wanted(record) {
				records = append(records, record)
			}
		}
		return nil
	})
	slices.Reverse(records)
	return records, err
}
